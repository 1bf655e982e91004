core_sources += files(
  'backward.c', 'call.c', 'checkpoint.c', 'cond.c', 'derive.c', 'function.c', 'grad.c',
  'registry.c', 'scan.c', 'vmap.c', 'while.c')
