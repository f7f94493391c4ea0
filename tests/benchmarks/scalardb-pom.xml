<!-- The jars of ScalarDB, which the benchmark of transactions runs beside ADS. -->
<project xmlns="http://maven.apache.org/POM/4.0.0">
  <modelVersion>4.0.0</modelVersion>
  <groupId>ads</groupId>
  <artifactId>scalardb-for-benchmarks</artifactId>
  <version>1</version>
  <dependencies>
    <dependency>
      <groupId>com.scalar-labs</groupId>
      <artifactId>scalardb</artifactId>
      <version>3.20.1</version>
      <exclusions>
        <!-- Only PostgreSQL is used here, and the clients of these other databases are large. -->
        <exclusion><groupId>com.azure</groupId><artifactId>*</artifactId></exclusion>
        <exclusion><groupId>software.amazon.awssdk</groupId><artifactId>*</artifactId></exclusion>
        <exclusion><groupId>com.google.cloud</groupId><artifactId>*</artifactId></exclusion>
        <exclusion><groupId>org.apache.cassandra</groupId><artifactId>*</artifactId></exclusion>
        <exclusion><groupId>software.amazon.jdbc</groupId><artifactId>*</artifactId></exclusion>
      </exclusions>
    </dependency>
  </dependencies>
</project>
