apiVersion: v2
name: towline
description: A pool of workers that carries out a platform's service tasks on Kubernetes
type: application
version: 0.3.0
appVersion: 0.3.0
kubeVersion: ">=1.31.0-0"
