core_sources += files(
  'convert.c', 'draw.c', 'dtype.c', 'format.c', 'format_blocks.c', 'format_encode.c',
  'format_fields.c', 'mirror.c', 'storage.c', 'tensor.c', 'var.c', 'view.c',
)
has_dlpack = cc.has_header('dlpack/dlpack.h', required: get_option('dlpack'))
core_sources += files(has_dlpack ? 'dlpack.c' : 'dlpack_absent.c')
