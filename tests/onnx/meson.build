programs = []
extra_deps += workbench_dep
programs += ['vision']
programs += ['packing', 'recognize']
programs += ['maths']
programs += ['import', 'movement', 'reader']
onnx_builder_dep = declare_dependency(
  link_with: static_library('onnx-builder', 'builder.c', dependencies: support_dep))
extra_deps += onnx_builder_dep

if not is_windows
  executable('onnx_nodes_tool', '../peers/onnx_nodes_tool.c', dependencies: tgraph_dep)
endif
