"""An adapter for each kind of workload, and the small reconcilers of other objects."""
