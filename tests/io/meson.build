programs += ['load', 'folders', 'gguf', 'save', 'npy', 'quantize']
extra_sources += files('files.c')
extra_deps += declare_dependency(compile_args: '-DSAMPLES="@0@"'.format(meson.current_source_dir()))

executable('files_tool', '../peers/files_tool.c', dependencies: internals_dep)

# Few machines have locales with other decimal points installed, but most have their definitions.
localedef = find_program('localedef', required: false)
foreach name : ['de_DE', 'ps_AF']
  if not is_windows and localedef.found() and import('fs').exists('/usr/share/i18n/locales' / name)
    custom_target(name, output: name + '.UTF-8', build_by_default: true,
      command: [localedef, '--no-archive', '-i', name, '-f', 'UTF-8', '@OUTPUT@'])
  endif
endforeach
extra_deps += declare_dependency(compile_args: '-DLOCALES="@0@"'.format(meson.current_build_dir()))
