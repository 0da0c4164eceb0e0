// Writing app settings replaces them all, so those added by hand, such as connections, are written back.

param appName string

@secure()
param current object

@secure()
param unlessSet object

@secure()
param wanted object

resource app 'Microsoft.Web/sites@2024-04-01' existing = {
  name: appName
}

resource settings 'Microsoft.Web/sites/config@2024-04-01' = {
  parent: app
  name: 'appsettings'
  properties: union(unlessSet, current, wanted)
}
