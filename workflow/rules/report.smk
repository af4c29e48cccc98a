# The report is written by the handlers, not by a rule, so that it is written after failures too.
onstart:
    pipeline.start()


onsuccess:
    pipeline.finish()


onerror:
    pipeline.finish()
