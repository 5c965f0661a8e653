"""Independent tasks on threads, processes or a cluster."""
