core_sources += files(
  'attention.c', 'common.c', 'dropout.c', 'init.c', 'layers.c', 'lora.c', 'loss.c',
  'norms.c', 'optimizer.c', 'recurrent.c')
