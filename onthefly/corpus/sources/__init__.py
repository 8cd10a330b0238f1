"""Where bytes come from: files, archives and servers."""
