<?xml version="1.0" encoding="UTF-8"?>
<!-- Groups shipments by depot with a key, and sorts the groups and their members. -->
<xsl:stylesheet version="1.0" xmlns:xsl="http://www.w3.org/1999/XSL/Transform"
    xmlns:f="urn:example:freight" exclude-result-prefixes="f">
  <xsl:key name="at" match="f:shipment" use="@depot"/>

  <xsl:template match="/">
    <routes>
      <xsl:for-each select="*/f:shipment[generate-id() = generate-id(key('at', @depot)[1])]">
        <xsl:sort select="@depot"/>
        <route depot="{@depot}" parcels="{count(key('at', @depot)/f:parcel)}">
          <xsl:for-each select="key('at', @depot)">
            <xsl:sort select="sum(f:parcel/@grams)" data-type="number" order="descending"/>
            <stop shipment="{@id}"><xsl:value-of select="f:consignee/f:town"/></stop>
          </xsl:for-each>
        </route>
      </xsl:for-each>
    </routes>
  </xsl:template>
</xsl:stylesheet>
