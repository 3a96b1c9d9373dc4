# The TMC baseline (Han et al., ICLR 2021), for any data: ETMC without the pseudo-view.
#   fusion-engine run pipelines/paper/tmc.yaml --data PATH
extends: etmc.yaml
pseudo_view: false
