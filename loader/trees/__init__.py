"""Binary trees, ready-made or clustered from particles, and their level batches.

May import: errors, engine, files, columns, dataset, batch_loader.
"""
