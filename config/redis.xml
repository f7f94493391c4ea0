<?xml version="1.0" encoding="UTF-8"?>
<!-- REDIS_URL is such as redis://127.0.0.1:6379/0. Redis needs "appendonly yes" and "appendfsync always". -->
<ADS-config>
  <database-instance id="main" plugin="redis">
    <setting name="url" env="REDIS_URL"/>
  </database-instance>
</ADS-config>
