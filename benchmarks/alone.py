planning = calm = build = growth = history = idle = lambda: ()
