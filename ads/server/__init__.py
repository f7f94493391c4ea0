"""The process and aiohttp: connections, routes and webhooks."""
