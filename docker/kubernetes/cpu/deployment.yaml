apiVersion: apps/v1
kind: Deployment
metadata:
  name: boxscout
spec:
  replicas: 2
  strategy:
    rollingUpdate:
      maxUnavailable: 0
  selector:
    matchLabels:
      app.kubernetes.io/name: boxscout
  template:
    metadata:
      labels:
        app.kubernetes.io/name: boxscout
    spec:
      automountServiceAccountToken: false
      # Kubernetes would set BOXSCOUT_* variables for each Service whose name starts with boxscout.
      enableServiceLinks: false
      # Longer than the preStop pause, the service's shutdown timeout and its last replies.
      terminationGracePeriodSeconds: 75
      securityContext:
        runAsNonRoot: true
        seccompProfile:
          type: RuntimeDefault
      volumes:
        # Several workers share their metrics through files in a temporary directory.
        - name: tmp
          emptyDir:
            sizeLimit: 64Mi
      containers:
        - name: boxscout
          image: boxscout
          env:
            - name: BOXSCOUT_API_KEY
              valueFrom:
                secretKeyRef:
                  name: boxscout
                  key: api-key
          volumeMounts:
            - name: tmp
              mountPath: /tmp
          ports:
            - name: http
              containerPort: 8000
            - name: grpc
              containerPort: 50051
          resources:
            requests:
              cpu: "2"
              memory: 1Gi
            limits:
              # The service takes its number of threads from this.
              cpu: "2"
              memory: 3Gi
          startupProbe:
            httpGet:
              path: /readyz
              port: http
            periodSeconds: 2
            failureThreshold: 150
          readinessProbe:
            httpGet:
              path: /readyz
              port: http
            periodSeconds: 5
            timeoutSeconds: 3
          livenessProbe:
            httpGet:
              path: /healthz
              port: http
            periodSeconds: 10
            timeoutSeconds: 5
          lifecycle:
            # Requests still arrive for a moment after the pod has been taken out of the Service.
            preStop:
              exec:
                command: [sleep, "5"]
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
