programs += ['load', 'folders', 'gguf', 'save', 'npy', 'quantize']
extra_sources += files('files.c')
extra_deps += declare_dependency(compile_args: '-DSAMPLES="@0@"'.format(meson.current_source_dir()))

executable('files_tool', '../peers/files_tool.c', dependencies: internals_dep)

# Few machines have a locale with a decimal comma installed, but most have its definition.
localedef = find_program('localedef', required: false)
if not is_windows and localedef.found() and import('fs').exists('/usr/share/i18n/locales/de_DE')
  custom_target('decimal-comma', output: 'de_DE.UTF-8', build_by_default: true,
    command: [localedef, '--no-archive', '-i', 'de_DE', '-f', 'UTF-8', '@OUTPUT@'])
endif
extra_deps += declare_dependency(compile_args: '-DLOCALES="@0@"'.format(meson.current_build_dir()))
