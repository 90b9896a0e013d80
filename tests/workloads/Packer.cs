using System;
using System.IO;
using System.Linq;
using Microsoft.NET.HostModel.AppHost;
using Microsoft.NET.HostModel.Bundle;

/// Does the last steps of `dotnet publish --self-contained`, with the SDK's own library. That command
/// would download the runtime. Takes the folder of the hosts, and one that has Spinner.dll and a runtime.
public static class Packer {
    public static void Main(string[] words) {
        string hosts = words[0], folder = words[1];
        var files = Directory.GetFiles(folder).Where(it => it.EndsWith(".dll") || it.EndsWith("config.json"))
            .Select(it => new FileSpec(it, Path.GetFileName(it))).ToList();
        HostWriter.CreateAppHost($"{hosts}/apphost", $"{folder}/Spinner", "Spinner.dll");

        HostWriter.CreateAppHost($"{hosts}/singlefilehost", "host", "Spinner.dll");
        files.Add(new FileSpec("host", "Spinner"));
        new Bundler("Spinner", "single", targetFrameworkVersion: Environment.Version).GenerateBundle(files);
    }
}
