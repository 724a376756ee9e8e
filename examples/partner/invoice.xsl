<?xml version="1.0" encoding="UTF-8"?>
<xsl:stylesheet version="1.0" xmlns:xsl="http://www.w3.org/1999/XSL/Transform"
                xmlns:po="urn:example:purchasing" exclude-result-prefixes="po">
  <xsl:import href="lib/money.xsl"/>
  <xsl:output method="xml" omit-xml-declaration="yes"/>
  <xsl:param name="seller"/>
  <xsl:param name="currency" select="'USD'"/>

  <xsl:template match="/po:order">
    <invoice order="{@number}" from="{$seller}" to="{po:buyer}" currency="{$currency}">
      <xsl:for-each select="po:line">
        <charge for="{po:item}">
          <xsl:call-template name="money">
            <xsl:with-param name="amount" select="@quantity * po:price"/>
          </xsl:call-template>
        </charge>
      </xsl:for-each>
    </invoice>
  </xsl:template>
</xsl:stylesheet>
