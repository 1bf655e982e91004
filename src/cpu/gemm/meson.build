core_sources += files('choose.c', 'dots.c', 'driver.c', 'forms.c', 'gathered.c', 'lines.c',
  'long_sums.c', 'lookup.c', 'matmul.c', 'packed.c', 'project.c', 'transposed.c', 'unpack.c',
  'weight.c', 'wide.c')
tier_sources += files('activations.c', 'dequantize.c', 'factors.c', 'float_tiles.c',
  'integer_tiles.c', 'pack.c', 'plain_tiles.c')
