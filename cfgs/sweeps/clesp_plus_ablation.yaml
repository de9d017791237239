# CLESP+ without each of its parts. Give the stream and the members as overrides.
CFGS:
  - {CFG: ../cifar10c/clesp_plus.yaml, GRID: {DESC: whole}}
  - {CFG: ../cifar10c/clesp_plus.yaml, GRID: {DESC: no filters, CLESP_PLUS.VIEWS: False}}
  - {CFG: ../cifar10c/clesp_plus.yaml, GRID: {DESC: no median, CLESP_PLUS.DESPECKLE: False}}
  - {CFG: ../cifar10c/clesp_plus.yaml, GRID: {DESC: no mirror, CLESP_PLUS.FLIP: False}}
  - {CFG: ../cifar10c/clesp_plus.yaml, GRID: {DESC: equal weights, CLESP_PLUS.SHARPNESS: 0}}
  - {CFG: ../cifar10c/clesp_plus.yaml, GRID: {DESC: no tests of classes, CLESP_PLUS.WATCH_SKEW: False}}
  - {CFG: ../cifar10c/clesp_plus.yaml, GRID: {DESC: no learning, OPTIM.LR: 0}}
  - {CFG: ../cifar10c/clesp_plus.yaml, GRID: {DESC: self-taught, CLESP_PLUS.TEACHER: self}}
  - {CFG: ../cifar10c/clesp_plus.yaml, GRID: {DESC: no balancing, CLESP_PLUS.BALANCE: False}}
  - {CFG: ../cifar10c/clesp_plus.yaml, GRID: {DESC: no augmentation, CLESP_PLUS.AUGMENT: False}}
  - {CFG: ../cifar10c/clesp_plus.yaml, GRID: {DESC: no pull, CLESP_PLUS.PULL: 0}}
