"""The ElasticJob. Start at `adapter`, and then read `lifecycle`."""
