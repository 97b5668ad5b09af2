"""One module per mesh format, each with `read_mesh(data, context) -> Mesh`, and shared helpers."""
