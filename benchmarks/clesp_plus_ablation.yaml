# CLESP+ without each of its parts: python benchmark.py sweep benchmarks/clesp_plus_ablation.yaml [overrides]
CFGS:
  - {CFG: ../cfgs/cifar10c/clesp_plus.yaml, GRID: {DESC: whole}}
  - {CFG: ../cfgs/cifar10c/clesp_plus.yaml, GRID: {DESC: stored statistics, MODEL.ADAPTATION: python:benchmarks.clesp_plus_parts:WithStoredStatistics}}
  - {CFG: ../cfgs/cifar10c/clesp_plus.yaml, GRID: {DESC: no centring, MODEL.ADAPTATION: python:benchmarks.clesp_plus_parts:WithoutCentring}}
  - {CFG: ../cfgs/cifar10c/clesp_plus.yaml, GRID: {DESC: no filters, CLESP_PLUS.VIEWS: False}}
  - {CFG: ../cfgs/cifar10c/clesp_plus.yaml, GRID: {DESC: no median, CLESP_PLUS.DESPECKLE: False}}
  - {CFG: ../cfgs/cifar10c/clesp_plus.yaml, GRID: {DESC: no mirror, CLESP_PLUS.FLIP: False}}
  - {CFG: ../cfgs/cifar10c/clesp_plus.yaml, GRID: {DESC: equal weights, CLESP_PLUS.SHARPNESS: 0}}
  - {CFG: ../cfgs/cifar10c/clesp_plus.yaml, GRID: {DESC: no tests of classes, CLESP_PLUS.WATCH_SKEW: False}}
  - {CFG: ../cfgs/cifar10c/clesp_plus.yaml, GRID: {DESC: no learning, OPTIM.LR: 0}}
  - {CFG: ../cfgs/cifar10c/clesp_plus.yaml, GRID: {DESC: self-taught, CLESP_PLUS.TEACHER: self}}
  - {CFG: ../cfgs/cifar10c/clesp_plus.yaml, GRID: {DESC: no balancing, CLESP_PLUS.BALANCE: False}}
  - {CFG: ../cfgs/cifar10c/clesp_plus.yaml, GRID: {DESC: no augmentation, CLESP_PLUS.AUGMENT: False}}
  - {CFG: ../cfgs/cifar10c/clesp_plus.yaml, GRID: {DESC: no pull, CLESP_PLUS.PULL: 0}}
