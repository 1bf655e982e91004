pcre2 = dependency('libpcre2-8', version: '>=10.30', required: get_option('text'))
utf8proc = dependency('libutf8proc', required: get_option('text'))
if not (pcre2.found() and utf8proc.found())
  tgraph_text_dep = dependency('', required: false)
  subdir_done()
endif

text_sources = files(
  'added.c',
  'bpe.c',
  'decode.c',
  'decode_steps.c',
  'encode.c',
  'gguf.c',
  'matches.c',
  'model.c',
  'normal_forms.c',
  'normalize.c',
  'pairs.c',
  'postprocess.c',
  'precompiled.c',
  'pretokenize.c',
  'regex.c',
  'replace.c',
  'settings.c',
  'tokenizer.c',
  'unicode.c',
  'unigram.c',
  'versions.c',
  'vocabulary.c',
  'wordpiece.c',
)

# libtgraph hides these helpers. They hold no state, so a second hidden copy does no harm.
fs = import('fs')
base_helpers = []
foreach source : sources_at['s'] + sources_at['2']
  if (fs.name(fs.parent(source)) in ['base', 'posix', 'windows'] and
      fs.stem(source) in ['file', 'json', 'memory', 'read', 'table', 'writer'])
    base_helpers += source
  endif
endforeach

libtgraph_text = library('tgraph-text', text_sources, base_helpers,
  c_args: export_args,
  link_args: export_link_args,
  include_directories: private_include,
  dependencies: [core_dependencies, pcre2, utf8proc],
  link_with: libtgraph,
  gnu_symbol_visibility: 'hidden',
  version: meson.project_version(),
  install: true)
tgraph_text_dep = declare_dependency(link_with: libtgraph_text, dependencies: tgraph_dep)
meson.override_dependency('tgraph-text', tgraph_text_dep)

pkgconfig.generate(libtgraph_text, description: 'Tokenizers for libtgraph', requires: libtgraph)
