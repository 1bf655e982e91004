core_sources += files(
  'load.c',
  'mlx_config.c',
  'names.c',
  'npy.c',
  'quantize.c',
  'safetensors.c',
  'save.c',
  'source.c',
  'structure.c',
)
