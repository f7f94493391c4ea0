<?xml version="1.0" encoding="UTF-8"?>
<!-- REDIS_URL names any one node. Every node needs "appendonly yes" and "appendfsync always". -->
<ADS-config>
  <database-instance id="main" plugin="redis">
    <setting name="url" env="REDIS_URL"/>
    <setting name="cluster" value="true"/>
  </database-instance>
</ADS-config>
