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
extra_deps += declare_dependency(
  compile_args: '-DLOCALES="@0@"'.format(meson.current_build_dir() / '..' / 'io'))
if tgraph_text_dep.found()
  extra_deps += declare_dependency(dependencies: tgraph_text_dep, compile_args: '-DHAS_TEXT')
endif
programs += [
  'allocations', 'changed_files', 'depth', 'json_memory', 'limits', 'scale', 'steady', 'threads',
]

# These need fork, signals, resource limits or LOCPATH.
if host_machine.system() != 'windows'
  programs += ['locale', 'saving', 'workers']
endif
