core_sources += files(
  'dtype.c', 'format.c', 'format_blocks.c', 'format_encode.c', 'format_fields.c', 'mirror.c',
  'storage.c', 'tensor.c', 'var.c', 'view.c',
)
