# Only the headers are needed: the library is opened at run time.
if cc.has_header('CL/cl.h', required: wanted)
  gpu_config.set('TGI_HAS_OPENCL', true)
  core_sources += files('device.c', 'memory.c', 'program.c')
  kernel_sources += files('opencl_prelude.cl')
endif
