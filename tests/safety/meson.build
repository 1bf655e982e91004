# These take the whole library through each fault, the ONNX importer included.
scale_dep = disabler()
if get_option('onnx').disabled()
  subdir_done()
endif

scale_dep = declare_dependency(
  link_with: static_library('scale', 'scale.c', dependencies: [onnx_builder_dep, support_dep]),
  dependencies: onnx_builder_dep)
extra_deps += [scale_dep, workbench_dep]
programs += ['scale']
