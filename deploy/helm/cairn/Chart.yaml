apiVersion: v2
name: cairn
description: A continuous profiler for Linux nodes
type: application
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">=1.25.0-0"
keywords: [profiling, ebpf, pyroscope]
