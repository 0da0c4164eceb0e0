// The vault that holds the sealing key, apart from the storage account that holds what it seals.

param name string
param location string
param principalId string
param roleId string

@description('Used by the first deployment only. Leave it at its default.')
@secure()
param newKey string = '${newGuid()}${newGuid()}'

resource vault 'Microsoft.KeyVault/vaults@2023-07-01' = {
  name: name
  location: location
  properties: {
    tenantId: subscription().tenantId
    sku: { family: 'A', name: 'standard' }
    enableRbacAuthorization: true
  }
}

// With another key, no stored secret could be opened, so a later deployment leaves it alone.
@onlyIfNotExists()
resource key 'Microsoft.KeyVault/vaults/secrets@2023-07-01' = {
  parent: vault
  name: 'sealing-key'
  properties: { value: newKey }
}

resource mayRead 'Microsoft.Authorization/roleAssignments@2022-04-01' = {
  name: guid(vault.id, principalId, roleId)
  scope: vault
  properties: {
    roleDefinitionId: subscriptionResourceId('Microsoft.Authorization/roleDefinitions', roleId)
    principalId: principalId
    principalType: 'ServicePrincipal'
  }
}

output keyReference string = '@Microsoft.KeyVault(VaultName=${vault.name};SecretName=${key.name})'
