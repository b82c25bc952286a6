# What the compose file's TOWLINE_REDIRECT_ANNOTATION names. k3s applies it once it has installed Traefik.
apiVersion: traefik.io/v1alpha1
kind: Middleware
metadata: {name: to-https, namespace: kube-system}
spec:
  # The compose file publishes HTTPS on this port.
  redirectScheme: {scheme: https, port: "8443"}
