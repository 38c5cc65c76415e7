"""Tables as people have them: `readers` make cells, `layout` finds the header, `columns` reads each."""
