# Nothing of Apple's is needed to build: Metal is opened at run time. So other systems can build
# this too, if asked to, and test it against tests/gpu/metal_mock.c.
if host_machine.system() == 'darwin' or wanted.enabled()
  gpu_config.set('TGI_HAS_METAL', true)
  core_sources += files('api.c', 'buffers.c', 'device.c', 'program.c', 'queue.c')
  kernel_sources += files('metal_prelude.metal')
endif
