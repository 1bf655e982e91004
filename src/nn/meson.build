core_sources += files(
  'attention.c', 'common.c', 'dropout.c', 'init.c', 'layers.c', 'loss.c', 'norms.c', 'optimizer.c')
