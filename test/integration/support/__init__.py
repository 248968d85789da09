"""What the integration tests share: a wire client, servers, the differential harness."""
