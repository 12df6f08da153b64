apiVersion: v1
kind: Service
metadata:
  name: afterpull
  labels:
    app.kubernetes.io/name: afterpull
spec:
  selector:
    app.kubernetes.io/name: afterpull
  ports:
    - { name: http, port: 8000, targetPort: http }
