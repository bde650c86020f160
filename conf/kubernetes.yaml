# A collector on every Kubernetes node, and two nodes that parse, index and serve the console.
# This manifest has not been run on a cluster. docs/containers.md says what to change before you apply it.
apiVersion: v1
kind: ConfigMap
metadata:
  name: hotseat
data:
  hotseat.toml: |
    zookeeper.connect = "zookeeper:2181/production"
    rabbitmq.url = { file = "/etc/hotseat-secrets/rabbitmq-url" }
    opensearch.urls = ["http://opensearch:9200"]
    api.token = { file = "/etc/hotseat-secrets/token" }
    log.format = "json"
  collect.toml: |
    [tasks.collect."containers-NODE"]
    runOn = ["NODE"]
    logType = "container"
    from.files = ["/var/log/pods/*/*/*.log"]
    to.stream = "containers"
    add = { node = "NODE" }
  index.toml: |
    [tasks.etl.containers]
    logType = "container"
    from.stream = "containers"
    to.index = true
---
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: hotseat-collector
spec:
  selector:
    matchLabels: { app: hotseat-collector }
  template:
    metadata:
      labels: { app: hotseat-collector }
    spec:
      # This gives the pod its host's name, which becomes each event's @host.
      hostNetwork: true
      dnsPolicy: ClusterFirstWithHostNet
      # Service links would be HOTSEAT_* variables, which a node takes for unknown settings.
      enableServiceLinks: false
      automountServiceAccountToken: false
      tolerations:
        - operator: Exists
      containers:
        - name: hotseat
          image: hotseat
          imagePullPolicy: IfNotPresent
          command:
            - sh
            - -ec
            - |
              sed "s/NODE/$NODE/" /etc/hotseat/collect.toml > /var/lib/hotseat/collect.toml
              exec hotseat supervise --config /etc/hotseat/hotseat.toml --name "$NODE" --groups collect \
                --listen 127.0.0.1:7480 --apply /var/lib/hotseat/collect.toml
          env:
            - name: NODE
              valueFrom:
                fieldRef: { fieldPath: spec.nodeName }
          # Only root may read the containers' logs.
          securityContext:
            runAsUser: 0
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: false
            capabilities: { drop: [ALL] }
          readinessProbe:
            httpGet: { host: 127.0.0.1, port: 7480, path: /readyz }
          livenessProbe:
            httpGet: { host: 127.0.0.1, port: 7480, path: /healthz }
            failureThreshold: 6
          resources:
            requests: { cpu: 50m, memory: 64Mi }
          volumeMounts:
            - { name: settings, mountPath: /etc/hotseat, readOnly: true }
            - { name: secrets, mountPath: /etc/hotseat-secrets, readOnly: true }
            - { name: data, mountPath: /var/lib/hotseat }
            - { name: logs, mountPath: /var/log/pods, readOnly: true }
      volumes:
        - { name: settings, configMap: { name: hotseat } }
        - { name: secrets, secret: { secretName: hotseat } }
        - { name: data, emptyDir: {} }
        - { name: logs, hostPath: { path: /var/log/pods } }
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: hotseat
spec:
  replicas: 2
  selector:
    matchLabels: { app: hotseat }
  template:
    metadata:
      labels: { app: hotseat }
    spec:
      enableServiceLinks: false
      automountServiceAccountToken: false
      securityContext: { runAsNonRoot: true, fsGroup: 7480 }
      containers:
        - name: hotseat
          image: hotseat
          imagePullPolicy: IfNotPresent
          args:
            - supervise
            - --config=/etc/hotseat/hotseat.toml
            - --groups=etl,index,mappings
            - --apply=/etc/hotseat/index.toml
          ports:
            - { name: http, containerPort: 7480 }
          securityContext:
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: false
            capabilities: { drop: [ALL] }
          readinessProbe:
            httpGet: { port: http, path: /readyz }
          livenessProbe:
            httpGet: { port: http, path: /healthz }
            failureThreshold: 6
          resources:
            requests: { cpu: 500m, memory: 256Mi }
          volumeMounts:
            - { name: settings, mountPath: /etc/hotseat, readOnly: true }
            - { name: secrets, mountPath: /etc/hotseat-secrets, readOnly: true }
            - { name: data, mountPath: /var/lib/hotseat }
      volumes:
        - { name: settings, configMap: { name: hotseat } }
        - { name: secrets, secret: { secretName: hotseat } }
        - { name: data, emptyDir: {} }
---
apiVersion: v1
kind: Service
metadata:
  name: hotseat
spec:
  selector: { app: hotseat }
  ports:
    - { name: http, port: 7480, targetPort: http }
