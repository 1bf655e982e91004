programs += ['load', 'folders', 'save', 'npy', 'quantize']
extra_sources += files('files.c')
extra_deps += declare_dependency(compile_args: '-DSAMPLES="@0@"'.format(meson.current_source_dir()))

executable('files_tool', '../peers/files_tool.c', dependencies: internals_dep)
