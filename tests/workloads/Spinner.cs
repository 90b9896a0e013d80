using System;
using System.Collections.Generic;
using System.Diagnostics;
using System.IO;
using System.Reflection.Emit;
using System.Runtime.CompilerServices;
using System.Runtime.Loader;
using System.Text;
using System.Threading;

namespace Shop;

/// Spends its time in known places. Takes a step's name, milliseconds, and what that step needs.
public static class Spinner {
    const MethodImplOptions Apart = MethodImplOptions.NoInlining;
    static volatile bool isDone;

    static void Begin(int milliseconds) {
        File.WriteAllText("/proc/self/comm", "busy");
        new Thread(() => { Thread.Sleep(milliseconds); File.WriteAllText("/proc/self/comm", "done"); isDone = true; }).Start();
    }

    [MethodImpl(Apart)]
    static void Report(int milliseconds) {
        foreach (StackFrame frame in new StackTrace(1, true).GetFrames()) {
            var method = frame.GetMethod();
            Console.WriteLine($"at\t{method.DeclaringType.FullName}.{method.Name}\t{frame.GetFileName()}\t{frame.GetFileLineNumber()}");
        }
        Begin(milliseconds);
    }

    /// Is on one line, and has no call in its loop.
    [MethodImpl(Apart | MethodImplOptions.AggressiveOptimization)]
    static int Spin(int milliseconds) { Report(milliseconds); int turns = 0; while (!isDone) turns++; return turns; }

    /// Is too small to get a frame pointer.
    [MethodImpl(Apart | MethodImplOptions.AggressiveOptimization)]
    static int Größe<T>(T milliseconds) => Spin((int)(object)milliseconds) + 1;

    struct Step { public int Milliseconds; }

    class Stairs<T> {
        [MethodImpl(Apart)]
        public int Descend(int depth, int milliseconds) {
            if (depth > 0) {
                return Descend(depth - 1, milliseconds) + 1;
            }
            return Größe(milliseconds) + 1;
        }
    }

    /// The library has the first list's code precompiled, and the second's is compiled for this assembly.
    [MethodImpl(Apart)]
    static void Chain(int milliseconds, int depth) {
        var steps = new List<Step> { new Step { Milliseconds = milliseconds } };
        new List<string> { "" }.ForEach(_ =>
            steps.ForEach(step => new Stairs<string>().Descend(depth, step.Milliseconds)));
    }

    [MethodImpl(Apart)] static int Call0(Func<int, int> it) => it(300) + 1;
    [MethodImpl(Apart)] static int Call1(Func<int, int> it) => it(300) + 2;
    [MethodImpl(Apart)] static int Call2(Func<int, int> it) => it(300) + 3;

    /// Copies of this assembly have it as Gen0, Gen1 or Gen2.
    public static int GenK(int turns) { int sum = 0; while (turns-- > 0) sum = sum * 7 + turns; return sum; }

    static Func<int, int> Emit(int kind) {
        var method = new DynamicMethod($"Shop.Spinner.Gen{kind}", typeof(int), new[] { typeof(int) });
        ILGenerator code = method.GetILGenerator();
        Label again = code.DefineLabel();
        code.MarkLabel(again);
        foreach (OpCode op in new[] { OpCodes.Ldarg_0, OpCodes.Ldc_I4_1, OpCodes.Sub, OpCodes.Dup }) code.Emit(op);
        code.Emit(OpCodes.Starg_S, (byte)0);
        code.Emit(OpCodes.Brtrue, again);
        code.Emit(OpCodes.Ldarg_0);
        code.Emit(OpCodes.Ret);
        return method.CreateDelegate<Func<int, int>>();
    }

    static Func<int, int> Load(int kind) {
        var context = new AssemblyLoadContext(null, true);
        Type copy = context.LoadFromAssemblyPath(Path.GetFullPath($"{kind}.dll")).GetType("Shop.Spinner");
        context.Unload();
        return copy.GetMethod($"Gen{kind}").CreateDelegate<Func<int, int>>();
    }

    /// The method GenK is only ever called by CallK.
    static void Collect() {
        string own = Encoding.Latin1.GetString(File.ReadAllBytes(typeof(Spinner).Assembly.Location));
        for (int kind = 0; kind < 3; kind++) {
            byte[] copy = Encoding.Latin1.GetBytes(own.Replace("GenK", $"Gen{kind}"));
            // As in any other build, the header has another stamp.
            copy[BitConverter.ToInt32(copy, 60) + 8] ^= (byte)(kind + 1);
            File.WriteAllBytes($"{kind}.dll", copy);
        }
        for (int serial = 0; !isDone; serial++) {
            int kind = serial % 3;
            Func<int, int> it = serial % 2 == 0 ? Emit(kind) : Load(kind);
            for (int n = 0; n < 20000; n++) _ = kind == 0 ? Call0(it) : kind == 1 ? Call1(it) : Call2(it);
            GC.Collect();
            GC.WaitForPendingFinalizers();
        }
    }

    interface IPrice { int Of(int count); }

    /// Its method is too small to get a frame pointer.
    class Price<T> : IPrice {
        [MethodImpl(Apart | MethodImplOptions.AggressiveOptimization)]
        public int Of(int count) => count / 7 % (count | 1);
    }

    [MethodImpl(Apart | MethodImplOptions.AggressiveOptimization)]
    static int Dispatch(params IPrice[] prices) {
        int sum = 0;
        for (int n = 0; !isDone; n++) sum += prices[n & 1].Of(n);
        return sum;
    }

    [MethodImpl(Apart)]
    static void Doze() { while (!isDone) Thread.Sleep(2); }

    public static void Main(string[] words) {
        int milliseconds = int.Parse(words[1]);
        // Optimised code takes over in this loop.
        for (int n = 0; n < 100000; n++) isDone = false;
        if (words[0] != "chain") Begin(milliseconds);
        switch (words[0]) {
            case "chain": Chain(milliseconds, int.Parse(words[2])); break;
            case "collect": Collect(); break;
            case "dispatch": Dispatch(new Price<int>(), new Price<long>()); break;
            case "doze": Doze(); break;
        }
        isDone = true;
    }
}
