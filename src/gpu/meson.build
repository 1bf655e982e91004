# A driver adds to `core_sources` and `kernel_sources`, and sets TGI_HAS_<NAME> in `gpu_config`.
gpu_config = configuration_data()
kernel_sources = []
foreach driver : ['cuda', 'metal', 'opencl']
  wanted = get_option(driver).require(cc.sizeof('void *') == 8,
    error_message: 'device addresses need 64-bit pointers')
  wanted = wanted.require(not is_windows, error_message: 'Windows has only the CPU back end')
  if wanted.allowed()
    subdir(driver)
  endif
endforeach
configure_file(output: 'config.h', configuration: gpu_config)
if gpu_config.keys().length() == 0
  subdir_done()
endif

core_sources += files(
  'attention.c',
  'convolution.c',
  'cumsum.c',
  'formula.c',
  'gpu.c',
  'gradients.c',
  'index.c',
  'map.c',
  'matrix.c',
  'reduce.c',
  'rows.c',
  'scatter.c',
  'shared.c',
  'sort.c',
  'weights.c',
)
kernel_sources += files(
  'kernels/abi.h',
  'kernels/arguments.h',
  'kernels/attention.cl',
  'kernels/common.cl',
  'kernels/convolution.cl',
  'kernels/cumsum.cl',
  'kernels/decode.cl',
  'kernels/gradients.cl',
  'kernels/index.cl',
  'kernels/lookup.cl',
  'kernels/map.cl',
  'kernels/matrix.cl',
  'kernels/pooling.cl',
  'kernels/product.cl',
  'kernels/reduce.cl',
  'kernels/rows.cl',
  'kernels/scatter.cl',
  'kernels/slab.h',
  'kernels/sort.cl',
  'kernels/tile.cl',
  'kernels/walk.cl',
  'kernels/window.cl',
)

# Kernels are compiled at run time, so each file becomes a string.
fs = import('fs')
foreach source : kernel_sources
  text = fs.read(source).replace('\\', '\\\\').replace('"', '\\"').replace('\n', '\\n"\n"')
  core_sources += configure_file(
    input: 'source.c.in',
    output: 'source_@0@.c'.format(fs.stem(source)),
    configuration: {'name': fs.stem(source), 'text': text})
endforeach
