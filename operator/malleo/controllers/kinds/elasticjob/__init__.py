"""The ElasticJob reconciler."""
