<?xml version="1.0" encoding="UTF-8"?>
<!-- Maps a manifest to a customs declaration in another namespace, with sums and formats. -->
<xsl:stylesheet version="1.0" xmlns:xsl="http://www.w3.org/1999/XSL/Transform"
    xmlns:f="urn:example:freight" xmlns="urn:example:customs" exclude-result-prefixes="f">
  <xsl:strip-space elements="*"/>
  <xsl:param name="duty-free-limit" select="150"/>

  <xsl:template match="f:manifest">
    <declaration voyage="{@voyage}" grams="{sum(f:shipment/f:parcel/@grams)}">
      <xsl:apply-templates select="f:shipment"/>
    </declaration>
  </xsl:template>

  <xsl:template match="f:shipment">
    <xsl:variable name="value" select="sum(f:parcel/f:cents) div 100"/>
    <entry reference="{substring-after(@id, 'S-')}/{position()}">
      <xsl:if test="$value &gt; $duty-free-limit">
        <xsl:attribute name="dutiable">yes</xsl:attribute>
      </xsl:if>
      <xsl:apply-templates select="f:consignee/*[not(self::f:phone)]" mode="rename"/>
      <value><xsl:value-of select="format-number($value, '#,##0.00')"/></value>
      <xsl:for-each select="f:parcel">
        <goods kilograms="{format-number(@grams div 1000, '0.000')}">
          <xsl:value-of select="normalize-space(f:contents)"/>
        </goods>
      </xsl:for-each>
    </entry>
  </xsl:template>

  <xsl:template match="*" mode="rename">
    <xsl:element name="{local-name()}"><xsl:value-of select="."/></xsl:element>
  </xsl:template>
</xsl:stylesheet>
