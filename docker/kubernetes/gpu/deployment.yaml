# What differs from the CPU's Deployment.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: boxscout
spec:
  replicas: 1
  selector:
    matchLabels:
      app.kubernetes.io/name: boxscout
  template:
    spec:
      containers:
        - name: boxscout
          # Name the image that you built with FLAVOUR=gpu and pushed.
          image: boxscout:0.4.0-gpu
          env:
            - name: BOXSCOUT_DEVICE
              value: cuda
          resources:
            requests:
              cpu: "8"
              memory: 6Gi
            limits:
              cpu: "8"
              memory: 12Gi
              nvidia.com/gpu: "1"
