# One leads and publishes, and the other stands by. Both serve HTTP.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: fleet-coordinator
spec:
  replicas: 2
  selector:
    matchLabels:
      app: fleet-coordinator
  template:
    metadata:
      labels:
        app: fleet-coordinator
    spec:
      containers:
        - name: coordinator
          image: your-app:1.0
          command: [fleet, coordinator, --host=0.0.0.0, --port=8765, --log-format=json]
          env:
            - name: FLEET_URL
              valueFrom:
                secretKeyRef:
                  name: fleet
                  key: url
            - name: FLEET_CONSOLE_TOKEN
              valueFrom:
                secretKeyRef:
                  name: fleet
                  key: console-token
            - name: FLEET_METRICS_TOKEN
              valueFrom:
                secretKeyRef:
                  name: fleet-metrics
                  key: metrics-token
          ports:
            - name: http
              containerPort: 8765
          resources:
            requests:
              cpu: 100m
              memory: 128Mi
          readinessProbe:
            httpGet:
              path: /healthz
              port: http
            periodSeconds: 5
            timeoutSeconds: 3
          # Not /healthz, which fails while Redis is away. A restart would not help then.
          livenessProbe:
            tcpSocket:
              port: http
            initialDelaySeconds: 10
            periodSeconds: 10
---
apiVersion: v1
kind: Service
metadata:
  name: fleet-coordinator
spec:
  selector:
    app: fleet-coordinator
  ports:
    - name: http
      port: 8765
      targetPort: http
