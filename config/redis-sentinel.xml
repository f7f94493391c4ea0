<?xml version="1.0" encoding="UTF-8"?>
<!-- REDIS_URL has the Sentinels' name for the primary as its host, such as redis://:password@mymaster/0.
     REDIS_SENTINELS is such as "redis://one:26379 redis://two:26379 redis://three:26379".
     The primary and its replicas need "appendonly yes" and "appendfsync always". -->
<ADS-config>
  <database-instance id="main" plugin="redis">
    <setting name="url" env="REDIS_URL"/>
    <setting name="sentinels" env="REDIS_SENTINELS"/>
  </database-instance>
</ADS-config>
