"""Graphs as LLVM vector code: instructions, loops, compilation and threads."""
