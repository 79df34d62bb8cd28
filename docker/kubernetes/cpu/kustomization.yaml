apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - deployment.yaml
  - service.yaml
images:
  # Name the image that you built and pushed.
  - name: boxscout
    newName: boxscout
    newTag: 0.4.0
