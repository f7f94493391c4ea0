<ADS-package>
  <service category="Shop" name="Reports"/>
  <!-- The checkout tool defines Orders. With no schema of its own, this one relies on the stored version. -->
  <dataspace name="Orders">
    <authorizations>
      <authorization service-category="Shop" service-name="Reports" data-crud="R"/>
    </authorizations>
    <listeners>
      <ADS-listen listener-id="new-orders" table="orders">
        <operationTypes><opType>add</opType></operationTypes>
        <services-to-contact><service category="Shop" name="Reports"/></services-to-contact>
      </ADS-listen>
    </listeners>
  </dataspace>
</ADS-package>
