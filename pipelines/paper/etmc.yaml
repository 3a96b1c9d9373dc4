# The ETMC baseline (Han et al., TPAMI 2022), for any data: the KL divergence, a pseudo-view, and no filter.
#   fusion-engine run pipelines/paper/etmc.yaml --data PATH
extends: method.yaml
divergence: kl
filter: null
