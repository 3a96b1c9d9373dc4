# Compares Rényi with the proper Hölder divergence: on generated data, or with --data PATH on yours.
#   fusion-engine sweep examples/renyi/pipeline.yaml
version: 1
task: classify
divergence: {name: renyi, order: 0.5}
sweep:
  seeds: [0, 1, 2]
  grid:
    divergence: [phd, {name: renyi, order: 0.5}, {name: renyi, order: 0.9}]
sample:
  data: {reader: table}
