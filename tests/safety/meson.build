# These take the whole library through each fault, the ONNX importer included.
scale_dep = disabler()
if get_option('onnx').disabled()
  subdir_done()
endif

scale_dep = declare_dependency(
  link_with: static_library('scale', 'scale.c', dependencies: [onnx_builder_dep, support_dep]),
  dependencies: onnx_builder_dep)
safety_models = static_library('safety-models', 'models.c',
  dependencies: [onnx_builder_dep, workbench_dep, support_dep])
extra_deps += [declare_dependency(link_with: safety_models), scale_dep, workbench_dep]
programs += ['allocations', 'changed_files', 'depth', 'json_memory', 'scale', 'steady', 'threads']

# These need fork, signals and resource limits.
if host_machine.system() != 'windows'
  programs += ['saving', 'workers']
endif
